# Writes the file INPUT to OUTPUT as the C string omt_source_NAME.
file(READ ${INPUT} digits HEX)
string(REGEX REPLACE "(..)" "'\\\\x\\1'," characters "${digits}")
file(WRITE ${OUTPUT} "const char omt_source_${NAME}[] = {${characters}0};\n")

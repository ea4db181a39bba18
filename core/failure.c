#include "core/failure.h"

#include "core/text.h"

#include <ctype.h>
#include <string.h>

#define HERE "<--- HERE"

static void cut_at(char *text, const char *marker) {
    char *found = strstr(text, marker);
    if (found)
        *found = '\0';
}

static char *strip(char *text) {
    size_t length = strlen(text);
    while (length > 0 && isspace((unsigned char)text[length - 1]))
        text[--length] = '\0';
    while (isspace((unsigned char)*text))
        text++;
    return text;
}

static char *find_last(char *text, const char *marker) {
    char *last = NULL;
    for (char *found = strstr(text, marker); found; found = strstr(found + 1, marker))
        last = found;
    return last;
}

/* A TorchScript frame is a line 'File "name", line 3, in forward', some source, and a line that
 * ends in HERE under the statement at fault. `text` ends where that marker began. */
static void describe_frame(char *text, char *place, size_t size) {
    char *underline = strrchr(text, '\n');
    if (!underline)
        return;
    *underline = '\0';
    char *file = find_last(text, "File \"");
    char *statement = strrchr(text, '\n');
    if (!file || !statement || statement < file)
        return;
    statement = strip(statement);
    cut_at(file, "\n");
    omt_append(place, size, "\n  %s\n    %s", file, statement);
}

void omt_failure_shorten(omt_error *error) {
    char *text = error->message;
    cut_at(text, "Exception raised from ");
    char *marker = find_last(text, HERE);
    if (!marker) {
        omt_error_set(error, "%s", strip(text));
        return;
    }
    /* Running code reports its cause after the traceback, and code that does not load, before. */
    char cause[OMT_MESSAGE_SIZE] = "";
    char *last_line = strstr(marker, "\nRuntimeError: ");
    if (!last_line && strstr(text, "Traceback of TorchScript"))
        last_line = strrchr(strip(marker), '\n');
    if (last_line) {
        omt_assign(cause, sizeof cause, last_line);
    } else {
        omt_assign(cause, sizeof cause, strip(text));
        cut_at(cause, "\n");
    }
    char place[1024] = "";
    *marker = '\0';
    describe_frame(text, place, sizeof place);
    omt_error_set(error, "%s%s", strip(cause), place);
}

omt_cause omt_failure_cause(const omt_error *error) {
    static const struct {
        const char *words;
        omt_cause cause;
    } signs[] = {
        {"Unknown builtin op", OMT_CAUSE_OPERATOR},
        {"Unknown type name", OMT_CAUSE_OPERATOR},
        {"through the graph a second time", OMT_CAUSE_FREED},
        {"on the same device", OMT_CAUSE_DEVICE},
        {"same device as", OMT_CAUSE_DEVICE},
        {"from the 'CPU' backend", OMT_CAUSE_DEVICE},
        {"same dtype", OMT_CAUSE_DTYPE},
        {"scalar type", OMT_CAUSE_DTYPE},
        {"dtypes", OMT_CAUSE_DTYPE},
        {"mixed dtype", OMT_CAUSE_DTYPE},
        {"dtype mismatch", OMT_CAUSE_DTYPE},
        {"xpected dtype", OMT_CAUSE_DTYPE},
        {"Found dtype", OMT_CAUSE_DTYPE},
        {"to have dtype", OMT_CAUSE_DTYPE},
        {".dtype to be equal", OMT_CAUSE_DTYPE},
        {"Input type (", OMT_CAUSE_DTYPE},
        {"0-dim tensor", OMT_CAUSE_INDEXED},
        {"0-d tensor", OMT_CAUSE_INDEXED},
        {"zero-dimensional tensor", OMT_CAUSE_INDEXED},
        {"tensor has no dimensions", OMT_CAUSE_INDEXED},
        {"tensor of dimension 0", OMT_CAUSE_INDEXED},
        {"that requires grad", OMT_CAUSE_GRADIENT},
        {"modified by an inplace operation", OMT_CAUSE_GRADIENT},
    };
    for (size_t i = 0; i < sizeof signs / sizeof *signs; i++)
        if (strstr(error->message, signs[i].words))
            return signs[i].cause;
    return OMT_CAUSE_UNKNOWN;
}

void omt_failure_add_remedy(omt_error *error) {
    static const char *const remedies[] = {
        [OMT_CAUSE_DEVICE] = "Register the model's constant tensors as buffers, and create others "
                             "with device=positions.device.",
        [OMT_CAUSE_DTYPE] = "Give all the model's floating-point tensors one dtype, or convert "
                            "with .to(positions.dtype).",
        [OMT_CAUSE_GRADIENT] = "The forces are the gradient by the positions, so the model may not "
                               "change its inputs in place or leave PyTorch: write x = x * 10, not "
                               "x *= 10.",
        [OMT_CAUSE_FREED] = "Parameter derivatives need a second backward pass: pass "
                            "retain_graph=True to the model's own torch.autograd.grad().",
        [OMT_CAUSE_OPERATOR] = "Name the library that defines it with addOperatorLibrary(), or "
                               "import its package before creating the Context.",
    };
    const char *remedy = remedies[omt_failure_cause(error)];
    if (remedy)
        omt_append(error->message, sizeof error->message, "\n%s", remedy);
}

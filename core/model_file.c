/* Reads a model from a file. */
#define _GNU_SOURCE
#include "core/model.h"
#include "core/text.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static omt_status unreadable(const char *origin, omt_error *error) {
    char buffer[128];
    return OMT_FAIL(error, OMT_INVALID, "%s cannot be read: %s. Check the path.", origin,
                    strerror_r(errno, buffer, sizeof buffer));
}

static omt_status measure(int file, const char *origin, size_t *size, omt_error *error) {
    struct stat facts;
    if (fstat(file, &facts) != 0)
        return unreadable(origin, error);
    if (!S_ISREG(facts.st_mode))
        return OMT_FAIL(error, OMT_INVALID, "%s is %s. Give the path of a saved model.", origin,
                        S_ISDIR(facts.st_mode) ? "a directory" : "not a regular file");
    *size = (size_t)facts.st_size;
    return omt_model_check_size(*size, origin, error);
}

static omt_status read_model(int file, const char *origin, omt_model **model, omt_error *error) {
    size_t size = 0;
    OMT_TRY(measure(file, origin, &size, error));
    char *bytes = malloc(size + 1);
    if (!bytes)
        return OMT_OUT_OF_MEMORY(error);
    size_t filled = 0;
    while (filled < size) {
        const ssize_t count = read(file, bytes + filled, size - filled);
        if (count == 0)
            break;
        if (count > 0)
            filled += (size_t)count;
        else if (errno != EINTR) {
            const omt_status status = unreadable(origin, error);
            free(bytes);
            return status;
        }
    }
    return omt_model_adopt_archive(bytes, filled, origin, model, error);
}

omt_status omt_model_from_file(const char *path, omt_model **model, omt_error *error) {
    char origin[1100] = "";
    omt_append(origin, sizeof origin, "The model file '%.1024s'", path);
    /* Without O_NONBLOCK, opening a pipe would wait for a writer. */
    const int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (file < 0)
        return unreadable(origin, error);
    const omt_status status = read_model(file, origin, model, error);
    close(file);
    return status;
}

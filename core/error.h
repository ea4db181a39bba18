/* Statuses and the sentence that goes with them. */
#ifndef OMT_ERROR_H
#define OMT_ERROR_H

#ifdef __cplusplus
#define OMT_BEGIN_C extern "C" {
#define OMT_END_C }
#else
#define OMT_BEGIN_C
#define OMT_END_C
#endif

OMT_BEGIN_C

typedef enum {
    OMT_OK = 0,
    OMT_INVALID,     /* the user's input is wrong */
    OMT_MODEL_ERROR, /* the model, or PyTorch under it, raised an error */
    OMT_NO_MEMORY,
    OMT_UNAVAILABLE, /* a library or a device is missing, or has failed */
} omt_status;

enum { OMT_MESSAGE_SIZE = 4096 };

/* Filled in by a function that fails: the cause, then the remedy. The caller owns it. */
typedef struct {
    char message[OMT_MESSAGE_SIZE];
} omt_error;

/* Sets the message. The arguments may point into the old message. */
void omt_error_set(omt_error *error, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* Sets the message and evaluates to `status`. */
#define OMT_FAIL(error, status, ...) (omt_error_set(error, __VA_ARGS__), status)
#define OMT_OUT_OF_MEMORY(error)                                                                   \
    OMT_FAIL(error, OMT_NO_MEMORY, "Out of host memory. Free some and try again.")

/* Returns from the calling function if `call` fails. */
#define OMT_TRY(call)                                                                              \
    do {                                                                                           \
        const omt_status omt_try_status = (call);                                                  \
        if (omt_try_status != OMT_OK)                                                              \
            return omt_try_status;                                                                 \
    } while (0)

OMT_END_C
#endif

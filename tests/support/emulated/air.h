/* The air that every emulated radio hears, and the folder through which a test commands it.
 *
 * The environment variable EMULATED_RADIOS names the folder:
 *
 *   air.cf32   A signal that is sent in a loop, in step with the raw monotonic clock.
 *   air        The signal's centre and sample rate in Hz, the noise's level in dBFS, and
 *              1, or 0 if the loop is to start with each radio instead.
 *   log        A line "SERIAL EVENT" for each thing that a radio was told.
 *   0/, 1/...  A socket for each time that a radio was plugged in, with a file for each property:
 *              model, maker, product, serial, plugged, fault, and overrun (in seconds).
 */
#pragma once
#include <stdbool.h>
#include <stdint.h>

#define AIR_SOCKETS 32
#define AIR_TEXT 256

/* A model sets the tuning and the gain at any time. The other fields are the air's to set. */
struct receiver {
    int socket;
    double centre_hz, rate_hz;
    double gain_db; /* relative to the model's usual gain, at which the levels in `air` apply */
    double began_s; /* the time of sample 0 */
    uint64_t sample;
    unsigned overruns;
};

#ifdef __cplusplus
extern "C" {
#endif
double air_now_s(void);
void air_path(int socket, const char *name, char path[4096]);
/* Read a socket's property into `text`, and return whether the property exists. */
bool air_property(int socket, const char *name, char text[AIR_TEXT]);
bool air_plugged(int socket);
bool air_has_fault(int socket, const char *fault);
void air_log(int socket, const char *format, ...) __attribute__((format(printf, 2, 3)));

void air_start(struct receiver *receiver);
/* Return the time until `count` more samples exist. A commanded overrun takes effect here.
 * No sample is lost without a command, however late the caller is, so a busy machine loses none. */
double air_wait_s(struct receiver *receiver, int count);
/* Write the next `count` samples as pairs of I and Q, clipped to the full scale of 1. */
void air_receive(struct receiver *receiver, float *iq, int count);
#ifdef __cplusplus
}
#endif

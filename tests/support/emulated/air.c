#include "air.h"

#include <complex.h>
#include <fcntl.h>
#include <math.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#define NOISE_SAMPLES 65536
#define FOLDER -1 /* in place of a socket, for the files that all radios share */

static const float complex *loop;
static int64_t loop_samples;
static double loop_centre_hz, loop_rate_hz, noise_dbfs, keeps_time;
static float complex noise[NOISE_SAMPLES];

double air_now_s(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC_RAW, &now);
    return now.tv_sec + 1e-9 * now.tv_nsec;
}

void air_path(int socket, const char *name, char path[4096]) {
    const char *folder = getenv("EMULATED_RADIOS");
    if (socket == FOLDER) snprintf(path, 4096, "%s/%s", folder, name);
    else snprintf(path, 4096, "%s/%d/%s", folder, socket, name);
}

static int open_file(int socket, const char *name, int flags) {
    char path[4096];
    air_path(socket, name, path);
    return open(path, flags | O_CLOEXEC, 0666);
}

bool air_property(int socket, const char *name, char text[AIR_TEXT]) {
    memset(text, 0, AIR_TEXT);
    int file = open_file(socket, name, O_RDONLY);
    if (file < 0) return false;
    bool was_read = read(file, text, AIR_TEXT - 1) >= 0;
    close(file);
    return was_read;
}

bool air_plugged(int socket) {
    char text[AIR_TEXT];
    return air_property(socket, "plugged", text);
}

bool air_has_fault(int socket, const char *fault) {
    char text[AIR_TEXT];
    return air_property(socket, "fault", text) && !strcmp(text, fault);
}

void air_log(int socket, const char *format, ...) {
    char serial[AIR_TEXT], event[AIR_TEXT];
    va_list values;
    va_start(values, format);
    vsnprintf(event, sizeof event, format, values);
    va_end(values);
    air_property(socket, "serial", serial);
    int file = open_file(FOLDER, "log", O_WRONLY | O_APPEND | O_CREAT);
    dprintf(file, "%s %s\n", serial, event);
    close(file);
}

static void load(void) {
    char text[AIR_TEXT];
    air_property(FOLDER, "air", text);
    sscanf(text, "%lf %lf %lf %lf", &loop_centre_hz, &loop_rate_hz, &noise_dbfs, &keeps_time);
    int file = open_file(FOLDER, "air.cf32", O_RDONLY);
    loop_samples = lseek(file, 0, SEEK_END) / sizeof *loop;
    loop = mmap(NULL, loop_samples * sizeof *loop, PROT_READ, MAP_SHARED, file, 0);
    close(file);
    for (int n = 0; n < NOISE_SAMPLES; n++) /* The Box-Muller transform, for a power of 1. */
        noise[n] = sqrt(-log(1 - drand48())) * cexp(2 * M_PI * I * drand48());
}

void air_start(struct receiver *receiver) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load);
    receiver->began_s = air_now_s();
    receiver->sample = receiver->overruns = 0;
    air_log(receiver->socket, "start %.0f %.0f", receiver->centre_hz, receiver->rate_hz);
}

double air_wait_s(struct receiver *receiver, int count) {
    char text[AIR_TEXT], path[4096];
    if (air_property(receiver->socket, "overrun", text)) {
        air_path(receiver->socket, "overrun", path);
        unlink(path);
        receiver->sample += llround(atof(text) * receiver->rate_hz);
        receiver->overruns++;
        air_log(receiver->socket, "overrun %s", text);
    }
    if (air_has_fault(receiver->socket, "wedged")) return 1;
    return receiver->began_s + (receiver->sample + count) / receiver->rate_hz - air_now_s();
}

static float clip(float value) { return value > 1 ? 1 : value < -1 ? -1 : value; }

void air_receive(struct receiver *receiver, float *iq, int count) {
    double rate_hz = receiver->rate_hz, offset_hz = loop_centre_hz - receiver->centre_hz;
    double elapsed_s = receiver->sample / rate_hz, step = loop_rate_hz / rate_hz;
    bool in_band = loop_samples && fabs(offset_hz) < rate_hz / 2;
    double played_s = keeps_time * receiver->began_s + elapsed_s;
    double at = in_band ? fmod(played_s * loop_rate_hz, loop_samples) : 0;
    double complex carrier = cexp(2 * M_PI * I * fmod(offset_hz * elapsed_s, 1));
    double complex turn = cexp(2 * M_PI * I * offset_hz / rate_hz);
    float gain = air_has_fault(receiver->socket, "constant") ? 0 : pow(10, receiver->gain_db / 20);
    float noise_level = pow(10, noise_dbfs / 20);
    uint32_t random = lrand48();
    for (int n = 0; n < count; n++) {
        random = random * 1664525 + 1013904223;
        float complex value = noise_level * noise[random >> 16];
        if (in_band) { /* Interpolate linearly between two samples of the loop. */
            int64_t before = at, after = before + 1 < loop_samples ? before + 1 : 0;
            float share = at - before;
            value += (loop[before] + share * (loop[after] - loop[before])) * (float complex)carrier;
            carrier *= turn;
            for (at += step; at >= loop_samples;) at -= loop_samples;
        }
        iq[2 * n] = clip(gain * crealf(value));
        iq[2 * n + 1] = clip(gain * cimagf(value));
    }
    receiver->sample += count;
}

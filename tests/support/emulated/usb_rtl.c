/* An RTL2832U with an R820T tuner. The tuning, the rate, the gain and the bias tee are worked out
 * from the registers that the driver writes. */
#include <string.h>

#include "usb.h"

#define CRYSTAL_HZ 28.8e6
#define USUAL_GAIN_DB 49.6
#define AGC_GAIN_DB 58.6 /* With no strong signal, the tuner's own control goes to this gain. */
enum { DEMODULATOR_BLOCK = 0, SYSTEM_BLOCK = 2, I2C_BLOCK = 6 };
enum { TUNER_ADDRESS = 0x34, EEPROM_ADDRESS = 0xa0, GPIO_OUTPUT = 0x3001 };

/* The driver raises the LNA and the mixer in turn, so the sum of their steps gives the gain. */
static const double GAINS_DB[31] = {
    0,    0.9,  1.4,  2.7,  3.7,  7.7,  8.7,  12.5, 14.4, 15.7, 16.6, 19.7, 20.7, 22.9, 25.4, 28,
    29.7, 32.8, 33.8, 36.4, 37.2, 38.6, 40.2, 42.1, 43.4, 43.9, 44.5, 48,   48.3, 49.6, 48.8};

struct registers {
    uint8_t demodulator[16][512], tuner[512], gpio;
};

static double vco_hz(const uint8_t *tuner) {
    int whole = 13 + 4 * (tuner[0x14] & 0x3f) + (tuner[0x14] >> 6);
    return 2 * CRYSTAL_HZ * (whole + (tuner[0x16] << 8 | tuner[0x15]) / 65536.0);
}

static void follow_tuning(struct receiver *receiver, const struct registers *chip) {
    const uint8_t *page = chip->demodulator[1], *tuner = chip->tuner;
    uint32_t ratio = page[0x9f] << 24 | page[0xa0] << 16 | page[0xa1] << 8 | page[0xa2];
    uint32_t shift = -(page[0x19] << 16 | page[0x1a] << 8 | page[0x1b]) & 0x3fffff;
    receiver->rate_hz = CRYSTAL_HZ * (1 << 22) / (ratio | (ratio & 1 << 27) << 1);
    receiver->centre_hz =
        vco_hz(tuner) / (2 << (tuner[0x10] >> 5)) - shift * CRYSTAL_HZ / (1 << 22);
}

static void follow_gain(struct receiver *receiver, const uint8_t *tuner) {
    bool manual = tuner[0x05] & 0x10;
    double gain_db = manual ? GAINS_DB[(tuner[0x05] & 15) + (tuner[0x07] & 15)] : AGC_GAIN_DB;
    if (receiver->gain_db != gain_db - USUAL_GAIN_DB) air_log(receiver->socket, "gain %g", gain_db);
    receiver->gain_db = gain_db - USUAL_GAIN_DB;
}

static int control(struct receiver *receiver, void *state, bool to_host, uint8_t request,
                   uint16_t address, uint16_t index, uint8_t *data, uint16_t length) {
    struct registers *chip = state;
    int block = index >> 8;
    if (to_host) memset(data, 0, length);
    if (block == I2C_BLOCK && address == TUNER_ADDRESS) {
        /* The chip's identity, a locked PLL and a calibrated filter, with each byte reversed. */
        const uint8_t status[5] = {0x69, 0, 0x02, 0, 0x14};
        if (to_host) memcpy(data, status, length < sizeof status ? length : sizeof status);
        else memcpy(chip->tuner + data[0], data + 1, length - 1);
        follow_tuning(receiver, chip);
    } else if (block == I2C_BLOCK && address == EEPROM_ADDRESS) {
        if (to_host) memset(data, 0xff, length);
    } else if (block == I2C_BLOCK) {
        return LIBUSB_ERROR_PIPE;
    } else if (block == SYSTEM_BLOCK && address == GPIO_OUTPUT) {
        if (to_host) data[0] = chip->gpio;
        else air_log(receiver->socket, "bias_tee %d", (chip->gpio = data[0]) & 1);
    } else if (block == DEMODULATOR_BLOCK && !to_host) {
        if (air_has_fault(receiver->socket, "wrong rate") && address >> 8 == 0x9f)
            return LIBUSB_ERROR_PIPE;
        bool closes_i2c = (index & 15) == 1 && address >> 8 == 1 && !(data[0] & 8);
        memcpy(chip->demodulator[index & 15] + (address >> 8), data, length);
        follow_tuning(receiver, chip);
        if (closes_i2c) follow_gain(receiver, chip->tuner); /* Both stages have now been set. */
    }
    return length;
}

USB_MODEL(.name = "rtlsdr", .vendor_id = 0x0bda, .product_id = 0x2838, .zero = 127.5f,
          .state_bytes = sizeof(struct registers), .control = control)

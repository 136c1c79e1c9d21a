/* A module for the real SoapySDR, with a driver for each model below. A model has the rates, the
 * format, the stages of gain and the quirks of the real module of that name.
 * Besides the air's faults, a radio may have `crashes`, `hangs` and `gain hangs`. */
#include <SoapySDR/Device.hpp>
#include <SoapySDR/Logger.h>
#include <SoapySDR/Registry.hpp>
#include <SoapySDR/Version.h>
#include <csignal>
#include <cstdio>
#include <stdexcept>
#include <unistd.h>

#include "air.h"

using SoapySDR::Kwargs, SoapySDR::Range, SoapySDR::RangeList, std::string, std::vector;

struct Stage {
    string name;
    Range range;
    double db_per_unit;
};
struct Model {
    string driver, format;
    double full_scale, top_hz, usual_db;
    RangeList rates;
    vector<Stage> stages;
    string bias_tee;
    bool corrects_ppm;
    int unplugged_code; /* what readStream returns after an unplugging */
};

static const Model MODELS[] = {
    {"airspy", "CS16", 32767, 1800e6, 72, {{10e6, 10e6}, {2.5e6, 2.5e6}},
     {{"LNA", {0, 15}, 2}, {"MIX", {0, 15}, 1}, {"VGA", {0, 15}, 3}}, "biastee", false, 0},
    {"sdrplay", "CS16", 32767, 2000e6, -40,
     {{62500, 62500}, {250e3, 250e3}, {384e3, 384e3}, {2e6, 10.66e6}},
     {{"IFGR", {20, 59}, -1}, {"RFGR", {0, 9}, -6}}, "biasT_ctrl", true, SOAPY_SDR_NOT_SUPPORTED},
    {"airspyhf", "CF32", 1, 260e6, 6, {{768e3, 768e3}, {384e3, 384e3}, {192e3, 192e3}},
     {{"LNA", {0, 6, 6}, 1}, {"RF", {-48, 0, 6}, 1}}, "", false, SOAPY_SDR_TIMEOUT},
    {"plutosdr", "CS16", 2048, 6000e6, 55, {{25e6 / 96, 61.44e6}}, {{"PGA", {0, 73}, 1}}, "", false,
     SOAPY_SDR_TIMEOUT},
};
enum { MTU = 4096 };

static string property(int socket, const char *name) {
    char text[AIR_TEXT];
    air_property(socket, name, text);
    return text;
}

#define CHANNEL const int, const size_t

class Radio : public SoapySDR::Device {
    const Model &model;
    receiver air = {};
    double values[3] = {};
    bool agc = true;
    unsigned reported = 0;

    size_t stage(const string &name) const {
        size_t n = 0;
        while (model.stages.at(n).name != name) n++;
        return n;
    }

public:
    Radio(const Model &model, int socket) : model(model) {
        air.socket = socket;
        if (air_has_fault(socket, "denied")) throw std::runtime_error("Unable to open the device");
        while (air_has_fault(socket, "hangs")) pause();
        air_log(socket, "open %d", getpid());
        dprintf(STDOUT_FILENO, "A vendor's library prints this."); /* and no end of line */
    }
    ~Radio() { air_log(air.socket, "close %d", getpid()); }

    vector<string> getStreamFormats(CHANNEL) const { return {model.format}; }
    string getNativeStreamFormat(CHANNEL, double &full_scale) const {
        full_scale = model.full_scale;
        return model.format;
    }
    RangeList getSampleRateRange(CHANNEL) const { return model.rates; }
    void setSampleRate(CHANNEL, const double rate_hz) { air.rate_hz = rate_hz; }
    double getSampleRate(CHANNEL) const { return air.rate_hz; }
    RangeList getFrequencyRange(CHANNEL) const { return {{24e6, model.top_hz}}; }
    void setFrequency(CHANNEL, const double centre_hz, const Kwargs &) { air.centre_hz = centre_hz; }
    bool hasFrequencyCorrection(CHANNEL) const { return model.corrects_ppm; }
    void setFrequencyCorrection(CHANNEL, const double ppm) { air_log(air.socket, "ppm %g", ppm); }
    vector<string> listAntennas(CHANNEL) const { return {"A", "B"}; }
    void setAntenna(CHANNEL, const string &name) { air_log(air.socket, "antenna %s", name.c_str()); }

    SoapySDR::ArgInfoList getSettingInfo() const {
        SoapySDR::ArgInfoList settings(2);
        settings[0].key = "notch";
        settings[1].key = model.bias_tee.empty() ? "other" : model.bias_tee;
        return settings;
    }
    void writeSetting(const string &key, const string &value) {
        air_log(air.socket, "%s %d", key == model.bias_tee ? "bias_tee" : key.c_str(),
                value == "true");
    }

    bool hasGainMode(CHANNEL) const { return true; }
    void setGainMode(CHANNEL, const bool automatic) { agc = automatic; }
    vector<string> listGains(CHANNEL) const {
        vector<string> names;
        for (const Stage &each : model.stages) names.push_back(each.name);
        return names;
    }
    Range getGainRange(CHANNEL, const string &name) const { return model.stages[stage(name)].range; }
    double getGain(CHANNEL, const string &name) const { return values[stage(name)]; }
    void setGain(CHANNEL, const string &name, const double value) {
        const Range &range = model.stages[stage(name)].range;
        if (value < range.minimum() || value > range.maximum()) throw std::range_error(name);
        while (air_has_fault(air.socket, "gain hangs")) pause();
        if (agc) return SoapySDR_log(SOAPY_SDR_WARNING, "The AGC is on.");
        values[stage(name)] = value;
        double gain_db = -model.usual_db;
        for (size_t n = 0; n < model.stages.size(); n++)
            gain_db += values[n] * model.stages[n].db_per_unit;
        air.gain_db = gain_db;
        air_log(air.socket, "stage %s %g", name.c_str(), value);
    }

    SoapySDR::Stream *setupStream(const int, const string &format, const vector<size_t> &,
                                  const Kwargs &) {
        if (format != model.format) throw std::runtime_error("setupStream invalid format");
        return (SoapySDR::Stream *)this;
    }
    size_t getStreamMTU(SoapySDR::Stream *) const { return MTU; }
    int activateStream(SoapySDR::Stream *, const int, const long long, const size_t) {
        air_start(&air);
        return 0;
    }
    int readStream(SoapySDR::Stream *, void *const *buffers, const size_t wanted, int &,
                   long long &, const long timeout_us) {
        if (!air_plugged(air.socket)) return model.unplugged_code;
        if (air_has_fault(air.socket, "crashes")) raise(SIGKILL); /* which leaves no core file */
        int count = std::min<size_t>(wanted, MTU);
        double wait_us = 1e6 * air_wait_s(&air, count);
        if (reported != air.overruns) {
            reported = air.overruns;
            SoapySDR_log(SOAPY_SDR_SSI, "O");
            return SOAPY_SDR_OVERFLOW;
        }
        if (wait_us > 0) usleep(std::min<double>(wait_us, timeout_us));
        if (wait_us > timeout_us) return SOAPY_SDR_TIMEOUT;
        float iq[2 * MTU];
        air_receive(&air, model.format == "CF32" ? (float *)buffers[0] : iq, count);
        if (model.format == "CS16")
            for (int n = 0; n < 2 * count; n++)
                ((int16_t *)buffers[0])[n] = iq[n] * (model.full_scale - 1);
        return count;
    }
};

template <int N> static SoapySDR::KwargsList find(const Kwargs &arguments) {
    SoapySDR::KwargsList found;
    for (int socket = 0; socket < AIR_SOCKETS; socket++)
        if (air_plugged(socket) && property(socket, "model") == MODELS[N].driver &&
            (!arguments.count("serial") || arguments.at("serial") == property(socket, "serial")))
            found.push_back({{"serial", property(socket, "serial")}, {"label", "Test, emulated"}});
    return found;
}

template <int N> static SoapySDR::Device *make(const Kwargs &arguments) {
    for (int socket = 0; socket < AIR_SOCKETS && arguments.count("serial"); socket++)
        if (air_plugged(socket) && property(socket, "model") == MODELS[N].driver &&
            property(socket, "serial") == arguments.at("serial"))
            return new Radio(MODELS[N], socket);
    throw std::runtime_error("Unable to open the device");
}

#define DRIVER(N) \
    static SoapySDR::Registry driver##N(MODELS[N].driver, find<N>, make<N>, SOAPY_SDR_ABI_VERSION)
DRIVER(0);
DRIVER(1);
DRIVER(2);
DRIVER(3);

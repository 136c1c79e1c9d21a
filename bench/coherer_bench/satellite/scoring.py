"""Run Dire Wolf as the peer decoder for satellites, and score any decoder's packets."""

import functools
import re
import wave
from pathlib import Path

import numpy as np

from coherer_bench.satellite.mobitex import is_marked_copy
from coherer_bench.satellite.modulation import FILTER_REACH, fm_audio
from coherer_bench.sim.counting import count
from coherer_bench.sim.truth import DecoderSetup
from coherer_core.frames.signal import Signal
from coherer_core.kernels import Array
from coherer_dsp.blocks import BlockReader, Geometry
from coherer_dsp.channeliser.overlap_save import Channeliser
from coherer_dsp.satellite.downlink import RATE_HZ, Mode
from coherer_dsp.satellite.mode_names import mode_name, read_mode
from coherer_node.protocols.truth import Score, Truth
from coherer_node.satellite.satyaml import read_satellite

OUTPUT = "hex"
# For each mode that Dire Wolf has: its most sensitive flags, and the FM receiver's bandwidth.
DIRE_WOLF = {
    "fsk9600-ax25": (("-B", "9600", "-P", "+", "-F", "1"), 11e3),
    "afsk1200-ax25": (("-P", "E+", "-F", "1"), 11e3),
}
BLOCK_SAMPLES = 1 << 18
DUMP_LINE = re.compile(r"  ([0-9a-f]{3}): ((?: [0-9a-f]{2}){1,16})")


def peers(signal: Signal) -> dict[str, list[str]]:
    """Return no peers. They depend on the mode, so `decoder_setup` chooses them."""
    return {}


def decoder_setup(recording: Path, signal: Signal, mode: str | None) -> DecoderSetup:
    """Return the flags and the peers for a comparison in which each decoder is given the mode.

    The mode is `mode`, or else the one in the recording's SatYAML file.
    """
    description = recording.with_name(f"{recording.name}.yml")
    modes: list[Mode] = []
    if mode:
        modes, flags = [read_mode(mode)], ["--mode", mode]
    elif description.exists():
        modes = [transmitter.mode for transmitter in read_satellite(description).transmitters]
        flags = ["--satellite", str(description)]
    else:
        flags = []
    for name in map(mode_name, modes):
        if name in DIRE_WOLF:
            options, bandwidth_hz = DIRE_WOLF[name]
            convert = functools.partial(write_fm_audio, signal, bandwidth_hz)
            return DecoderSetup(
                flags, {"Dire Wolf": ["atest", *options, "-h", "/dev/stdin"]}, convert
            )
    return DecoderSetup(flags, {})


def write_fm_audio(signal: Signal, bandwidth_hz: float, recording: Path, target: Path) -> None:
    """Write a WAV file of the audio from an FM receiver that is tuned to the recording's centre."""
    channeliser, context = Channeliser(signal, [0.0], RATE_HZ), FILTER_REACH + 1
    held = np.zeros(2 * context, np.complex64)
    with recording.open("rb") as source, wave.open(str(target), "wb") as sound:
        sound.setparams((1, 2, int(RATE_HZ), 0, "NONE", ""))

        def write(samples: Array) -> None:
            nonlocal held
            held = np.concatenate([held[-2 * context :], samples])
            audio = fm_audio(held, bandwidth_hz)[context:-context]
            sound.writeframes(np.rint(audio * 32767).astype("<i2").tobytes())

        for block in BlockReader(source, signal.sample_format, Geometry(1, 0, 0), BLOCK_SAMPLES):
            write(channeliser.push(block)[0])
        write(np.pad(channeliser.flush()[0], (0, context)))


def read_message(words: list[str]) -> bytes:
    """Return the packet in a line of a truth file."""
    return bytes.fromhex(*words)


def read_output(text: str) -> list[bytes]:
    """Return the packets in lines of hex, or in the dumps that `atest -h` prints."""
    is_dire_wolf, packets = "samples per second" in text, []
    for line in text.split("\n"):
        if not is_dire_wolf:
            packets += [bytes.fromhex(line)] * bool(line)
        elif dump := DUMP_LINE.match(line):
            begun = packets.pop() if packets and int(dump[1], 16) else b""
            packets.append(begun + bytes.fromhex(dump[2]))
    return packets


def score(truth: list[Truth], output: str) -> Score:
    """Score the packets. A Mobitex packet that marks its wrong blocks is missed, and not false."""
    result = count(truth, read_output(output))
    result.false = [
        packet
        for packet in result.false
        if not any(is_marked_copy(packet, sent.message) for sent in truth)
    ]
    return result

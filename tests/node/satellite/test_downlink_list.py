import pytest

from coherer_core.errors import InputError
from coherer_dsp.satellite.downlink import Downlink
from coherer_dsp.satellite.mode_names import read_mode
from coherer_node.satellite.downlink_list import ListEntry, read_downlinks

HEAD = "name,frequency_hz,mode\n"
LISTED = [
    ListEntry(Downlink("Ørsted, 1", 436_505_000, (read_mode("fsk9600-ax25"),))),
    ListEntry(Downlink("0123", 145_825_000)),
]


def read(folder, text):
    (path := folder / "list.csv").write_text(text, newline="")
    return read_downlinks(path)


@pytest.mark.parametrize(
    "text",
    [
        HEAD + '"Ørsted, 1",436505000,fsk9600-ax25\n0123,145.825e6',
        '\ufeffname,frequency_hz,mode,\r\n"Ørsted, 1","436,505,000.00",fsk9600-ax25,\r\n,,,\r\n'
        "0123,1.45825E+08,,\r\n",
        "sep=;\nName;Frequency (Hz);Mode\nØrsted, 1;436.505.000;FSK9600-AX25\n0123;145825000,0;\n",
        "Our list\n\nmode\tnotes\tname\tfrequency_hz\nfsk9600-ax25\tnew\t Ørsted, 1 \t436 505 000\n"
        "\t\t0123\t145'825'000\n",
    ],
)
def test_a_list_as_a_spreadsheet_saves_it_gives_the_same_downlinks(tmp_path, text):
    assert read(tmp_path, text) == LISTED


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("A,436500000,fsk9600-ax25", "columns name, frequency_hz, mode"),
        (HEAD, "must list 1 to"),
        (HEAD + "A,436500000,\n" * 5001, "must list 1 to"),
        (HEAD + "A,4.37E+08,", "line 2 .* rounded 4.37E"),
        (HEAD + "A,436.5,", "must be in Hz"),
        (HEAD + "A,nan,", "must be in Hz"),
        (HEAD + "A,436,500,000,fsk9600-ax25", "more cells than the header"),
        (HEAD + "\n,436500000,", "line 3 .* no `name`"),
        (HEAD + "A,436500000,lora", "no mode 'lora'"),
        (HEAD + '"A,436500000,', "quotes are broken"),
        ("name,frequency_hz,mode,weight\nA,436500000,,0", "weight must be from"),
        ("name,name,frequency_hz,mode\nA,B,436500000,", "two columns called name"),
    ],
    ids=lambda text: text[-20:],
)
def test_a_wrong_list_is_refused_with_its_cause(tmp_path, text, cause):
    with pytest.raises(InputError, match=cause):
        read(tmp_path, text)

"""Load a recording's messages into a pandas table.

Usage: python columns.py sky.cu8
"""

import sys

import pandas as pd

import coherer

try:
    table = pd.DataFrame(coherer.decode(sys.argv[1], rate_hz=2.4e6).columns())
except coherer.InputError as error:
    sys.exit(str(error))
print(table.groupby("address")[["snr_db", "altitude_ft"]].median().head())

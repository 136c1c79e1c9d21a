"""Central's tables, by subject. A change to one needs a migration in migrations/versions."""

from coherer_central.storage.tables._access import *
from coherer_central.storage.tables._clips import *
from coherer_central.storage.tables._columns import metadata as metadata
from coherer_central.storage.tables._commands import *
from coherer_central.storage.tables._fleet import *
from coherer_central.storage.tables._history import *

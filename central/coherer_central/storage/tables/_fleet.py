"""The tables of the fleet's latest state: its nodes, their processes and their alerts."""

import sqlalchemy as sa

from coherer_central.storage.tables._columns import keys, optional, required, serial, table

ALERT_TOTALS = ("messages", "estimated_messages_lost", "dropped", "blind_seconds")

nodes = table(
    "nodes",
    serial(),
    sa.Column("name", sa.Text, nullable=False, unique=True),
    required(sa.Text, "start"),  # the present decoder id, or "" before the first upload
    required(sa.BigInteger, "added_ns"),
    sa.Column("parent", sa.BigInteger),  # for a named stream, NODE:STREAM, the node that runs it
    optional(sa.BigInteger, "muted_until_ns", "retired_ns"),
    sa.Index("nodes_by_parent", "parent"),
)
starts = table(  # one row for each decoder process: see ingest/starts.py
    "starts",
    keys(sa.BigInteger, "node"),
    keys(sa.Text, "start"),  # the decoder id
    required(sa.Text, "life", "parent"),  # the ledger id, and the previous process's decoder id
    required(sa.Text, "base", "totals"),  # totals before its own work, and at commit `number`
    required(sa.BigInteger, "number"),
    optional(sa.BigInteger, "ended"),  # the commit from which the next process resumed
    optional(sa.BigInteger, "forked_ns"),  # the time of the commit from which this one resumed
    required(sa.Boolean, "is_copy", "borrowed"),  # borrowed: it reported as another node
    required(sa.BigInteger, "shared"),  # pending frames that another process inherited too
    required(sa.BigInteger, "held"),  # the last of its own records that central has
    optional(sa.BigInteger, "skipped"),  # its records up to this number are not counted
    optional(sa.BigInteger, "after_seq"),  # its records follow this number
    optional(sa.BigInteger, "recovery_end"),  # those up to here account for the previous process
    optional(sa.Text, "recovered"),  # its totals after that accounting, if they differ from `base`
    optional(sa.Text, "carrier"),  # the process that is part of the way through sending its records
    # The rest describes the process as a sender of uploads.
    required(sa.BigInteger, "cursor"),  # central has its outbox up to here, whoever wrote it
    optional(sa.BigInteger, "newest_ns"),  # the end of the last report
    required(sa.BigInteger, "seen_ns", "contact_ns"),  # last upload; start of unbroken contact
    required(sa.Text, "status", "trouble"),
    optional(sa.Double, "clock_error_s"),
    optional(sa.BigInteger, "skewed_ns"),  # since when the clock's error has been too large
    optional(sa.Double, "upload_every_s"),  # the longer time between uploads that central asked for
    optional(sa.Text, "digest"),  # of `status`: see fleet/digest.py
    sa.Index("starts_by_id", "start"),
)
provisional = table(  # records that may have to be taken back: see ingest/provisional.py
    "provisional",
    keys(sa.Text, "start"),  # the writer's decoder id
    keys(sa.BigInteger, "node", "seq"),
    required(sa.BigInteger, "at_ns"),
    required(sa.Boolean, "borrowed"),
    required(sa.Text, "record"),
    sa.Index("provisional_by_age", "at_ns"),
)
alerts = table(
    "alerts",
    serial(),
    required(sa.BigInteger, "node"),
    required(sa.Text, "kind", "text"),
    required(sa.BigInteger, "since_ns", "raised_ns"),
    required(sa.BigInteger, "known_ns"),  # the trouble is known to have lasted until then
    optional(sa.BigInteger, "ended_ns", "messages", "dropped"),
    optional(sa.Double, "estimated_messages_lost", "blind_seconds"),
    optional(sa.Boolean, "held"),  # it was raised on a muted node, and has not been announced
    optional(sa.BigInteger, "troubled_ns"),  # the end of the last bucket that showed the trouble
    optional(sa.BigInteger, "grew_ns"),  # when the node last reported a further loss, by its clock
    optional(sa.BigInteger, "length_digits"),  # of `ended_ns - since_ns`, to find alerts by time
    sa.Index("alerts_by_end", "ended_ns"),
    sa.Index("alerts_by_start", "since_ns"),
    sa.Index("alerts_by_length", "length_digits", "since_ns"),
    sa.Index("alerts_by_node_and_end", "node", "ended_ns"),
    sa.Index("alerts_by_node", "node", "since_ns"),
)
alert_changes = table("alert_changes", serial(), required(sa.Text, "change"))  # for the webhook
notices = table(  # the last mishap of each kind that a node's uploads have shown
    "notices",
    keys(sa.BigInteger, "node"),
    keys(sa.Text, "kind"),
    required(sa.BigInteger, "at_ns"),
    required(sa.Text, "text"),
)
unjudged = table(  # the capture time whose history has changed since alerts were evaluated
    "unjudged",
    keys(sa.BigInteger, "node"),
    required(sa.BigInteger, "from_ns", "to_ns", "troubled", "changes"),
)

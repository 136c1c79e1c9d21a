"""Turn uploads into rows of the database, counting each record once."""

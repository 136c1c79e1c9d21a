"""`coherer demo`: a node and central at work, with no radio."""

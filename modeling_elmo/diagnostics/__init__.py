"""`elmo env`: describe the machine, and check that its fast paths give correct results."""

"""`elmo env`: what this machine has, and whether its fast paths are right."""

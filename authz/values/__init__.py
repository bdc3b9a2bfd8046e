"""Records, the rules for their fields, and the formats that they are read from."""

"""The line: its order, reservations, and the choice of victims. Nothing here books anything."""

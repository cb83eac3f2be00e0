"""Results for people: in the terminal, and as one HTML page."""

"""What comes from outside the store: assets, hub models, listings, and the digests that identify them."""

"""The classifier command: a teacher labels documents, a student learns from them, and any classifier is tested."""

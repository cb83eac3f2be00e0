"""From the command line and YAML to frozen, validated dataclasses."""

# The rules as datatrove applied them when FineWeb was released. Words are still spaCy's, not NLTK's.
extends: fineweb
rules:
  stop_words: {args: {distinct_stop_words: false}}
  punctuated_lines: {above: 0.12, args: &lines {marks: ".!?\"'", count_blank_lines: true}}
  short_lines: {below: 0.67, args: *lines}
  duplicated_line_characters: {below: 0.01}

# Each of C4's rules with the others off. The rule `sentences` stands alone already.
c4_short_lines:
  edit: c4_lines
  args: {min_words: 3, max_word_length: null, citations: false, javascript: false, policy: false}
c4_long_words:
  edit: c4_lines
  args: {min_words: 0, max_word_length: 1000, citations: false, javascript: false, policy: false}
c4_citations:
  edit: c4_lines
  args: {min_words: 0, max_word_length: null, citations: true, javascript: false, policy: false}
c4_javascript:
  edit: c4_lines
  args: {min_words: 0, max_word_length: null, citations: false, javascript: true, policy: false}
c4_policy:
  edit: c4_lines
  args: {min_words: 0, max_word_length: null, citations: false, javascript: false, policy: true}
c4_terminal_punctuation:
  edit: c4_lines
  args:
    {min_words: 0, max_word_length: null, citations: false, javascript: false, policy: false, terminal_punctuation: true}
c4_curly_bracket: {signal: phrase_count, max: 0, args: {phrase: "{"}}
c4_lorem_ipsum: {signal: phrase_count, max: 0, args: {phrase: lorem ipsum}}

# The steps of the FineWeb recipe, with its settings. A list is a rule set.
# A filter keeps the documents whose signal is within its bounds.
url_filter: [blocked_domain, blocked_page, banned_url_words, soft_banned_url_words, banned_url_substring]
blocked_domain: {signal: blocked_domain, max: 0}
blocked_page: {signal: blocked_page, max: 0}
banned_url_words: {signal: banned_url_words, max: 0}
soft_banned_url_words: {signal: soft_banned_url_words, max: 1}
banned_url_substring: {signal: banned_url_substring, max: 0}

language: {signal: language_score, above: 0.65, args: {language: en, model: lid.176.ftz}}

gopher_repetition:
  - repeated_paragraphs
  - repeated_paragraph_characters
  - repeated_lines
  - repeated_line_characters
  - top_2gram
  - top_3gram
  - top_4gram
  - repeated_5grams
  - repeated_6grams
  - repeated_7grams
  - repeated_8grams
  - repeated_9grams
  - repeated_10grams
repeated_paragraphs: {signal: repeated_paragraphs, max: 0.30}
repeated_paragraph_characters: {signal: repeated_paragraph_characters, max: 0.20}
repeated_lines: {signal: repeated_lines, max: 0.30}
repeated_line_characters: {signal: repeated_line_characters, max: 0.20}
top_2gram: {signal: top_2gram, max: 0.20}
top_3gram: {signal: top_3gram, max: 0.18}
top_4gram: {signal: top_4gram, max: 0.16}
repeated_5grams: {signal: repeated_5grams, max: 0.15}
repeated_6grams: {signal: repeated_6grams, max: 0.14}
repeated_7grams: {signal: repeated_7grams, max: 0.13}
repeated_8grams: {signal: repeated_8grams, max: 0.12}
repeated_9grams: {signal: repeated_9grams, max: 0.11}
repeated_10grams: {signal: repeated_10grams, max: 0.10}

gopher_quality:
  - words
  - mean_word_length
  - hashes_per_word
  - ellipses_per_word
  - bullet_lines
  - ellipsis_lines
  - words_with_letters
  - stop_words
words: {signal: words, min: 50, max: 100000}
mean_word_length: {signal: mean_word_length, min: 3, max: 10}
hashes_per_word: {signal: hashes_per_word, max: 0.1}
ellipses_per_word: {signal: ellipses_per_word, max: 0.1}
bullet_lines: {signal: bullet_lines, max: 0.9}
ellipsis_lines: {signal: ellipsis_lines, max: 0.3}
words_with_letters: {signal: words_with_letters, min: 0.8}
stop_words: {signal: stop_words, min: 2}

c4: [c4_lines, lorem_ipsum, curly_bracket, sentences]
c4_lines:
  edit: c4_lines
  args:
    max_word_length: 1000
    citations: true
    terminal_punctuation: false
    min_words: 3
    javascript: true
    policy: true
lorem_ipsum: {signal: lorem_ipsum_lines, max: 0}
curly_bracket: {signal: curly_bracket_lines, max: 0}
sentences: {signal: sentences, min: 5}

fineweb_rules: [punctuated_lines, short_lines, duplicated_line_characters, newlines_per_word]
punctuated_lines: {signal: punctuated_lines, min: 0.12}
short_lines: {signal: short_lines, max: 0.67, args: {short_line_length: 30}}
duplicated_line_characters: {signal: duplicated_line_characters, max: 0.01}
newlines_per_word: {signal: newlines_per_word, max: 0.3}

minhash: {dedup: minhash, scope: snapshot, args: {ngram: 5, bands: 14, band_size: 8}}

pii: {edit: pii}

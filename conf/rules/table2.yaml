# The 16 candidate filters of the paper's Table 2.
t2_punctuation_012: {signal: punctuated_lines, min: 0.12}
t2_punctuation_012_or_0: {signal: punctuated_lines, min: 0.12, or_zero: true}
t2_punctuation_008_or_0: {signal: punctuated_lines, min: 0.08, or_zero: true}
t2_duplicated_lines_001: {signal: duplicated_line_characters, max: 0.01}
t2_short_lines_069: {signal: short_lines, max: 0.69}
t2_short_lines_067: {signal: short_lines, max: 0.67}
t2_short_lines_050: {signal: short_lines, max: 0.5}
t2_few_word_lines_049: {signal: few_word_lines, max: 0.49}
t2_words_per_line_5: {signal: words_per_line, min: 5}
t2_words_per_line_7: {signal: words_per_line, min: 7}
t2_words_per_line_9: {signal: words_per_line, min: 9}
t2_line_length_56: {signal: line_length, min: 56}
t2_line_length_56_half: {signal: line_length, min: 56, drop_share: 0.5}
t2_line_length_40_half: {signal: line_length, min: 40, drop_share: 0.5}
t2_repeated_ngrams: [t2_5grams, t2_6grams, t2_7grams, t2_8grams, t2_9grams, t2_10grams]
t2_top_ngrams: [t2_top_2gram, t2_top_3gram, t2_top_4gram]

t2_5grams: {signal: repeated_5grams, max: 0.1}
t2_6grams: {signal: repeated_6grams, max: 0.084}
t2_7grams: {signal: repeated_7grams, max: 0.073}
t2_8grams: {signal: repeated_8grams, max: 0.065}
t2_9grams: {signal: repeated_9grams, max: 0.057}
t2_10grams: {signal: repeated_10grams, max: 0.05}
t2_top_2gram: {signal: top_2gram, max: 0.13}
t2_top_3gram: {signal: top_3gram, max: 0.087}
t2_top_4gram: {signal: top_4gram, max: 0.079}

# The other deduplications that the paper tried, and an exact one.
global_minhash: {dedup: minhash, scope: global}
removed_by_global_minhash: {dedup: minhash, scope: global, keep: removed}
exact_dedup: {dedup: exact, scope: global}
url_dedup: {dedup: url, scope: global}
line_dedup: {dedup: lines, scope: global}
long_line_dedup: [long_lines, three_sentences]
long_lines: {dedup: lines, scope: global, args: {min_words: 10}}
three_sentences: {signal: sentences, min: 3}
span_dedup: {dedup: lines, scope: global, args: {span: 3, numbers_as_zero: true}}

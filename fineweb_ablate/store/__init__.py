"""The store: every result is a folder `STAGE/KEY/`, and the key is a hash of all that can change the result.

Say that a recipe keeps the documents of `a.jsonl` that have 50 words or more. Three entries come of it:

    extract/3f1c...   keyed on the file's SHA-256
    signals/9b07...   keyed on extract/3f1c..., and on the name, version and arguments of the function that counts
    select/c2d4...    keyed on those two, and on `min: 50`

Raise the threshold to 100, and only the last key changes: the counts are read again, not made again. Rename the file,
the rule or the variant, or use more workers, and no key changes, since none of these can change a result. Edit the
file, and all three change, because each key covers the keys of its inputs. Nothing is ever updated in place, so going
back to 50 finds select/c2d4... still there.

`keys` says what enters a key, `tasks` describes an entry before it exists, `entries` fills one whole or not at all, and
`reader` reads it. `records` notes which entries each experiment uses. `user_files` guards what commands write outside
the store.

Files can be damaged after they are stored. An entry's manifest has their `checksums`, `damage` checks them for a
reader, and `marks` remembers what was found, so that the entry is built again.
"""

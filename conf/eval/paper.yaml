data: hub
tasks: [hellaswag, winogrande, piqa, siqa, openbookqa, arc_easy, arc_challenge, commonsense_qa, mmlu]
extra_tasks: []  # shown, and in no mean
held_out: packaged
choices: all  # or right, or last
limit: 1000
pool_subjects: false
batch_size: 16
checkpoint: null

# The paper's model on 350B tokens, as in its deduplication and final comparisons.
defaults: [paper, _self_]

train: {steps: 167000, checkpoint_every: 5000}

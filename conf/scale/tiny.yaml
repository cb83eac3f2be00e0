# Under a minute a run on one CPU core. The vocabulary is GPT-2's first tokens.
defaults: [paper, _self_]

model: {layers: 2, width: 64, heads: 2, mlp_width: 256, vocab_size: 4096, sequence_length: 128}
train: {steps: 400, batch_size: 8, learning_rate: 3.0e-3, warmup_steps: 40, checkpoint_every: 80, precision: fp32}
runtime: {micro_batch_size: 8, parallelism: ddp}

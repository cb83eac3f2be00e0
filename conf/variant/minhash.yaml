steps: [minhash]

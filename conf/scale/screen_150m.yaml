# 150m's model, tokens and learning rate, with screen's method. It has not been tuned.
defaults: [150m, _self_]

train: {sampling: windows, optimizer: muon, schedule: wsd, decay_share: 0.5, final_learning_rate_share: 0.0}
checkpoints_averaged: 1

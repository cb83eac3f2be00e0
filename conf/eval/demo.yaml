# The demo's items. It scores one checkpoint a run, and so can afford more than the first edition, which scored five.
defaults: [quick, _self_]

limit: ${in_first_edition:50,200}

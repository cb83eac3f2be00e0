include: arc_easy.yaml
task: fineweb_arc_challenge
dataset_name: ARC-Challenge

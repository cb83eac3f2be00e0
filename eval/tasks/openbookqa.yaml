include: _multiple_choice_yaml
task: fineweb_openbookqa
dataset_path: allenai/openbookqa
dataset_name: main
test_split: validation
doc_to_text: "{{question_stem}}"
doc_to_choice: "{{choices.text}}"
doc_to_target: "{{choices.label.index(answerKey)}}"

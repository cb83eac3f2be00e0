include: _multiple_choice_yaml
task: fineweb_commonsense_qa
dataset_path: tau/commonsense_qa
test_split: validation
doc_to_text: "{{question}}"
doc_to_choice: "{{choices.text}}"
doc_to_target: "{{choices.label.index(answerKey)}}"

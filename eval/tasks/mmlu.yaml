include: _multiple_choice_yaml
task: fineweb_mmlu
dataset_path: cais/mmlu
dataset_name: all
test_split: test
doc_to_text: "The following are questions about {{subject.replace('_', ' ')}}.\nQuestion: {{question}}\nAnswer:"
doc_to_choice: "{{choices}}"
doc_to_target: "{{answer}}"

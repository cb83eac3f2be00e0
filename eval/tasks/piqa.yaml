include: _multiple_choice_yaml
task: fineweb_piqa
dataset_path: baber/piqa
test_split: validation
doc_to_text: "Question: {{goal}}\nAnswer:"
doc_to_choice: "{{[sol1, sol2]}}"
doc_to_target: "{{label}}"

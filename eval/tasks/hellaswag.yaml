include: _multiple_choice_yaml
task: fineweb_hellaswag
dataset_path: Rowan/hellaswag
test_split: validation
doc_to_text: !function prompts.hellaswag_context
doc_to_choice: !function prompts.hellaswag_endings
doc_to_target: "{{label}}"

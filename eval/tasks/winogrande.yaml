include: _multiple_choice_yaml
task: fineweb_winogrande
dataset_path: allenai/winogrande
dataset_name: winogrande_xl
test_split: validation
# The context ends with the space before the blank.
target_delimiter: ""
doc_to_text: !function prompts.winogrande_context
doc_to_choice: !function prompts.winogrande_endings
doc_to_target: "{{answer | int - 1}}"

include: _multiple_choice_yaml
task: fineweb_arc_easy
dataset_path: allenai/ai2_arc
dataset_name: ARC-Easy
test_split: test
doc_to_text: "Question: {{question}}\nAnswer:"
doc_to_choice: "{{choices.text}}"
doc_to_target: "{{choices.label.index(answerKey)}}"

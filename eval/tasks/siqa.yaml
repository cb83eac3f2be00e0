include: _multiple_choice_yaml
task: fineweb_siqa
dataset_path: lighteval/siqa
test_split: validation
doc_to_text: "{{context}} {{question}}"
doc_to_choice: "{{[answerA, answerB, answerC]}}"
doc_to_target: "{{label | int - 1}}"

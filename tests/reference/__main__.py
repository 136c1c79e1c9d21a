from tests.reference import FOLDER, NAMES, generate

for name in NAMES:
    (FOLDER / f"{name}.md").write_text(generate(name))

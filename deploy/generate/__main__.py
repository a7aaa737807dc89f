from deploy.generate import render_files

for path, text in render_files().items():
    path.parent.mkdir(exist_ok=True)
    path.write_text(text, encoding="utf-8")

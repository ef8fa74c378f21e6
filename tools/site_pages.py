"""MkDocs hooks that add the pages from outside docs/: the README, the changelog, and the source of each example."""

import re
from pathlib import Path

from mkdocs.structure.files import File

ROOT = Path(__file__).parent.parent
PAGES = {"README.md": "index.md", "CHANGELOG.md": "changelog.md"}


def on_files(files, config):
    for source, page in PAGES.items():
        files.append(File.generated(config, page, content=(ROOT / source).read_text("utf-8")))
    for script in sorted(ROOT.glob("examples/*.py")):
        content = f"# examples/{script.name}\n\n```python\n{script.read_text('utf-8')}```\n"
        files.append(File.generated(config, f"examples/{script.stem}.md", content=content))
    return files


def on_page_markdown(markdown, **_):
    """Links are written to work in the repository. This points them at the site's pages."""
    markdown = re.sub(r"\]\((?:\.\./|docs/)", "](", markdown)
    for source, page in PAGES.items():
        markdown = markdown.replace(f"]({source}", f"]({page}")
    return re.sub(r"\]\((examples/\w+)\.py\)", r"](\1.md)", markdown)

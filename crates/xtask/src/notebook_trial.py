"""Runs `%%cuwhy` cells in a real Jupyter kernel, with cuwhy installed from its wheel."""

from __future__ import annotations

from typing import Any

from jupyter_client.manager import start_new_kernel

CELL = """%%cuwhy -- {threads}
#include <cstdio>
#include <cstdlib>
__global__ void fill(int *values) {{ values[threadIdx.x] = 1; }} // </iframe>"
int main(int, char **arguments) {{
    int *values;
    cudaMalloc(&values, 100 * sizeof(int));
    fill<<<1, atoi(arguments[1])>>>(values);
    printf("status %d\\n", cudaDeviceSynchronize());
}}
"""


def run(client: Any, code: str) -> tuple[str, str]:
    """Gives the cell's text, and its HTML."""
    contents: list[dict[str, Any]] = []
    reply = client.execute_interactive(code, timeout=300, output_hook=lambda message: contents.append(message["content"]))
    assert reply["content"]["status"] == "ok", reply["content"]
    text = "".join(content.get("text", "") for content in contents)
    return text, "".join(content.get("data", {}).get("text/html", "") for content in contents)


def main() -> None:
    kernel, client = start_new_kernel()
    try:
        run(client, "%load_ext cuwhy")
        text, page = run(client, CELL.format(threads=100))
        assert "status 0" in text and "no problem found" in text and not page, text

        text, page = run(client, CELL.format(threads=128))
        assert "error[kernel-out-of-bounds]" in text and "cell.cu:4" in text, text
        assert "kernel-out-of-bounds" in page and page.count("</iframe>") == 1, page

        text, page = run(client, "%%cuwhy\nint main() { return missing; }")
        assert "missing" in text and not page, text
    finally:
        kernel.shutdown_kernel(now=True)


if __name__ == "__main__":
    main()

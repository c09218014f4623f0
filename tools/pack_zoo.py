#!/usr/bin/env python
"""Store a trained model as an entry of the model zoo, in float16 to halve its size."""

from pathlib import Path

from fsda_tools.arguments import Parser

from fsda_core.command import command


def main() -> None:
    parser = Parser(description=__doc__)
    parser.add_argument("file", type=Path, metavar="FILE", help="one of our checkpoints")
    parser.add_argument("name", metavar="NAME", help="the entry to replace")
    args = parser.parse_args()
    with command():
        import torch
        from torch.utils._pytree import tree_map_only

        from fsda_core.checkpoint.unpickler import read_weights_file
        from fsda_core.files import atomic_write
        from fsda_core.model_zoo import get_checkpoint_file

        def halved(tensor: torch.Tensor) -> torch.Tensor:
            return tensor.half() if tensor.is_floating_point() else tensor

        content = tree_map_only(torch.Tensor, halved, read_weights_file(args.file))
        with atomic_write(Path(get_checkpoint_file(args.name))) as file:
            torch.save(content, file)


if __name__ == "__main__":
    main()

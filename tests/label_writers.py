"""Writing one set of labels in each format, with the oddities of real files."""

import json
import unicodedata
from dataclasses import dataclass
from urllib.parse import quote
from xml.sax.saxutils import escape, quoteattr

import numpy as np
from PIL import Image

CLASSES = ["car", "person", "bicycle"]
ODDITIES = [
    "byte-order mark",
    "crlf",
    "blank lines",
    "upper-case extensions",
    "backslashes",
    "another computer",
    "odd file names",
    "odd class names",
    "string ids",
    "swapped corners",
    "missing sizes",
]


@dataclass
class Scene:
    stem: str
    size: tuple
    boxes: list  # class index, x0, y0, x1, y1


def random_scenes(seed, count=4):
    """With fractional coordinates. The last image has no objects."""
    rng, scenes = np.random.default_rng(seed), []
    for index in range(count):
        size, boxes = tuple(rng.integers(40, 90, 2).tolist()), []
        for _ in range(rng.integers(1, 5) * (index < count - 1)):
            near = rng.uniform(0, 0.4, 2) * size
            corners = np.r_[near, near + rng.uniform(0.1, 0.3, 2) * size].round(2).tolist()
            boxes.append((int(rng.integers(len(CLASSES))), *corners))
        scenes.append(Scene(f"{index}.im", size, boxes))
    return scenes


class Writer:
    """Each of `FORMATS` is a method, which returns the path to give to fsda."""

    FORMATS = (
        *("coco", "voc", "voc_folder", "yolo_yaml", "darknet", "yolo_folder"),
        *("cvat", "labelme", "kitti", "cityscapes", "csv", "label_studio"),
    )

    def __init__(self, root, scenes, oddities=()):
        self.root, self.scenes, self.has = root, scenes, set(oddities).__contains__

    def stem(self, scene):
        return f"{scene.stem} снимок é" if self.has("odd file names") else scene.stem

    def suffix(self, suffix):
        return suffix.upper() if self.has("upper-case extensions") else suffix

    def image(self, scene, folder, ending=""):
        """Saves it, and returns its name. On disk, accents are stored as macOS stores them."""
        name = self.stem(scene) + ending + self.suffix(".png")
        (self.root / folder).mkdir(parents=True, exist_ok=True)
        path = self.root / folder / unicodedata.normalize("NFD", name)
        Image.new("RGB", scene.size, (len(scene.boxes), *scene.size)).save(path, "PNG")
        return name

    def path(self, relative):
        path = f"C:/Users/me/set/{relative}" if self.has("another computer") else relative
        return path.replace("/", "\\") if self.has("backslashes") else path

    def name(self, index, turn=0):
        if not self.has("odd class names"):
            return CLASSES[index]
        return " " * (turn % 2) + CLASSES[index].upper() + " " * (turn % 2)

    def boxes(self, scene):
        for turn, (index, x0, y0, x1, y1) in enumerate(scene.boxes):
            corners = (x1, y1, x0, y0) if self.has("swapped corners") else (x0, y0, x1, y1)
            yield index, self.name(index, turn), *corners

    def size(self, scene, *keys):
        return {} if self.has("missing sizes") else dict(zip(keys, scene.size, strict=True))

    def write(self, relative, *lines):
        text = "".join(f"{line}\n" for line in lines)
        if self.has("blank lines"):
            text = "\n" + text.replace("\n", "\n \n")
        if self.has("crlf"):
            text = text.replace("\n", "\r\n")
        (path := self.root / relative).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text.encode("utf-8-sig" if self.has("byte-order mark") else "utf-8"))
        return path

    def write_json(self, relative, content):
        return self.write(relative, json.dumps(content, indent=1, ensure_ascii=False))

    def coco(self):
        own = str if self.has("string ids") else int
        images = [
            {"id": own(i), "file_name": self.path(f"images/{self.image(s, 'images')}")}
            | self.size(s, "width", "height")
            for i, s in enumerate(self.scenes)
        ]
        boxes = [
            {"image_id": own(i), "category_id": own(index), "bbox": [x0, y0, x1 - x0, y1 - y0]}
            for i, scene in enumerate(self.scenes)
            for index, _, x0, y0, x1, y1 in self.boxes(scene)
        ]
        names = [{"id": own(index), "name": self.name(index, index)} for index in range(3)]
        content = {"images": images, "annotations": boxes, "categories": names}
        return self.write_json("labels" + self.suffix(".json"), content)

    def voc_folder(self, labels="", images=""):
        for scene in self.scenes:
            size = "".join(
                f"<{k}>{v}</{k}>" for k, v in self.size(scene, "width", "height").items()
            )
            objects = [
                f"<object><name>{name}</name><bndbox><xmin>{x0}</xmin><ymin>{y0}</ymin>"
                f"<xmax>{x1}</xmax><ymax>{y1}</ymax></bndbox></object>"
                for _, name, x0, y0, x1, y1 in self.boxes(scene)
            ]
            name = f"<filename>{escape(self.path(self.image(scene, images)))}</filename>"
            file = labels + self.stem(scene) + self.suffix(".xml")
            self.write(
                file, "<annotation>", name, f"<size>{size}</size>", *objects, "</annotation>"
            )
        return self.root

    def voc(self):
        self.write("ImageSets/Main/train.txt", *map(self.stem, self.scenes))
        return self.voc_folder("Annotations/", "JPEGImages")

    def yolo_rows(self, labels, images):
        for scene in self.scenes:
            w, h = scene.size
            rows = [
                f"{index} {(x0 + x1) / 2 / w} {(y0 + y1) / 2 / h} {(x1 - x0) / w} {(y1 - y0) / h}"
                for index, _, x0, y0, x1, y1 in self.boxes(scene)
            ]
            self.write(labels + self.stem(scene) + self.suffix(".txt"), *rows)
            yield self.image(scene, images)

    def yolo_folder(self):
        list(self.yolo_rows("", ""))
        return self.write("classes.txt", *(self.name(index, index) for index in range(3))).parent

    def yolo_yaml(self):
        list(self.yolo_rows("labels/train/", "images/train"))
        names = [f"  {index}: '{self.name(index, index)}'" for index in range(3)]
        lines = f"path: {self.path('.')}", f"train: {self.path('images/train')}", "names:", *names
        return self.write("data" + self.suffix(".yaml"), *lines)

    def darknet(self):
        self.write(
            "train.txt", *(self.path(f"data/obj/{n}") for n in self.yolo_rows("obj/", "obj"))
        )
        self.write("obj.names", *(self.name(index, index) for index in range(3)))
        paths = (f"{key} = {self.path(f'data/{name}')}" for key, name in _DARKNET.items())
        return self.write("obj.data", "classes = 3", *paths)

    def cvat(self):
        lines = []
        for scene in self.scenes:
            size = " ".join(f'{k}="{v}"' for k, v in self.size(scene, "width", "height").items())
            lines += [f"<image name={quoteattr(self.path(self.image(scene, 'images')))} {size}>"]
            lines += [
                f'<box label="{name}" xtl="{x0}" ytl="{y0}" xbr="{x1}" ybr="{y1}"/>'
                for _, name, x0, y0, x1, y1 in self.boxes(scene)
            ]
            lines += ["</image>"]
        header = '<?xml version="1.0" encoding="utf-8"?>', "<annotations>"
        if self.has("byte-order mark") and self.has("blank lines"):
            header = header[1:]
        return self.write("annotations" + self.suffix(".xml"), *header, *lines, "</annotations>")

    def labelme(self):
        for scene in self.scenes:
            shapes = [
                {"label": name, "shape_type": "rectangle", "points": [[x0, y0], [x1, y1]]}
                for _, name, x0, y0, x1, y1 in self.boxes(scene)
            ]
            content = {"shapes": shapes, "imagePath": self.path(self.image(scene, ""))}
            content |= self.size(scene, "imageWidth", "imageHeight")
            self.write_json(self.stem(scene) + self.suffix(".json"), content)
        return self.root

    def csv(self):
        rows = [["filename", *self.size(self.scenes[0], "width", "height"), "class"]]
        rows[0] += ["xmin", "ymin", "xmax", "ymax"]
        for scene in self.scenes:
            start = [self.path(self.image(scene, "images")), *self.size(scene, "w", "h").values()]
            rows += [[*start, *box] for _, *box in self.boxes(scene)] or [start]
        return self.write("boxes" + self.suffix(".csv"), *(",".join(map(str, r)) for r in rows))

    def label_studio(self):
        tasks = []
        for scene in self.scenes:
            (w, h), results = np.array(scene.size) / 100, []
            for _, name, x0, y0, x1, y1 in self.boxes(scene):
                value = {"x": x0 / w, "y": y0 / h, "width": (x1 - x0) / w, "height": (y1 - y0) / h}
                size = self.size(scene, "original_width", "original_height")
                results.append({"value": value | {"rectanglelabels": [name]}} | size)
            address = "/data/upload/1/" + quote(self.image(scene, "images"))
            tasks.append({"data": {"image": address}, "annotations": [{"result": results}]})
        return self.write_json("export" + self.suffix(".json"), tasks)

    def kitti(self):
        for scene in self.scenes:
            self.image(scene, "training/image_2")
            rows = [
                f"{name} 0.00 0 -1.57 {x0} {y0} {x1} {y1} 1.5 1.6 3.9 0.5 1.7 20.0 -1.6"
                for _, name, x0, y0, x1, y1 in self.boxes(scene)
            ]
            self.write(f"training/label_2/{self.stem(scene)}{self.suffix('.txt')}", *rows)
        return self.root

    def cityscapes(self):
        for scene in self.scenes:
            self.image(scene, "leftImg8bit/train/ulm", "_leftImg8bit")
            objects = [
                {"label": name, "polygon": [[x0, y0], [x1, y0], [(x0 + x1) / 2, y1]]}
                for _, name, x0, y0, x1, y1 in self.boxes(scene)
            ]
            objects.append({"label": "road", "polygon": [[0, 0], [9, 0], [9, 9]]})
            content = {"objects": objects} | self.size(scene, "imgWidth", "imgHeight")
            self.write_json(f"gtFine/train/ulm/{self.stem(scene)}_gtFine_polygons.json", content)
        return self.root


_DARKNET = {"train": "train.txt", "names": "obj.names"}

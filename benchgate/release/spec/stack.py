"""A side as it was frozen, and the base of all that a release stores."""

from pydantic import BaseModel, ConfigDict

from benchgate.release.spec.file import Side


class Part(BaseModel):
    model_config = ConfigDict(frozen=True, validate_by_name=True)


class Stack(Side):
    """A side as it was frozen: each image is `repository@sha256:...`, or an id if it was never pushed."""

    name: str

    @property
    def digests(self) -> dict[str, str]:
        """By label. One image may be in several repositories."""
        return {label: image.rpartition("@")[2] for label, image in self.images.items()}

    def under(self, side: Side) -> "Stack":
        """With what `side` states in place of its own."""
        return Stack(
            name=self.name,
            images=self.images | side.images,
            versions=self.versions | side.versions,
            prepare=side.prepare or self.prepare,
            python=side.python or self.python,
            env=self.env | side.env,
            git=side.git or self.git,
        )

    def facts(self, *, digests: bool = True) -> dict[str, str]:
        """All that it states, by the name under which a report shows it."""
        images = {f"image {k}": image for k, image in (self.digests if digests else self.images).items()}
        env = {f"env {name}": value for name, value in self.env.items()}
        stated = {**images, **self.versions, "prepare": self.prepare, "interpreter": self.python, **env}
        stated["commit"] = self.git
        return {name: value for name, value in stated.items() if value}


class Kept(Part):
    """A case that was waived in an earlier release, and so keeps the baseline that it had then."""

    case: str
    provider: str
    image: str
    stack: Stack

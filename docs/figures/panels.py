"""What the pictures share."""

from matplotlib.figure import Figure


def panels(count, height=2.7, **layout):
    """A figure of the page's width, and its row of axes."""
    figure = Figure((8, height), layout="constrained")
    return figure, figure.subplots(1, count, **layout)


def show(ax, image, title, **style):
    """An image of the sky, without ticks."""
    ax.set(title=title, xticks=[], yticks=[])
    return ax.imshow(image, **{"cmap": "gray_r"} | style)

"""Write casa.image and its export casa.fits with casatools: python make_casa.py SIMULATED.fits

The input is simulate_cube((48, 26, 28), [dict(x=13, y=12, z=24, flux=300, hi_size=14, rotation=60)], seed=3).
The image gets tclean's order of axes, a beam for each channel, two masks, a slant and another frame of rest.
"""

if __name__ == "__main__":
    import shutil
    import sys

    from casatools import image

    plain = image().newimagefromfits("", sys.argv[1])
    cube = plain.adddegaxes(stokes="I").transpose("casa.image", "0132")
    cube.setrestoringbeam(remove=True)
    for channel in range(48):
        cube.setrestoringbeam(
            f"{7 + channel / 100}arcsec", "6.9arcsec", "20deg", channel=channel, polarization=0
        )
    cube.calcmask("casa.image > 0", name="mask0")
    cube.calcmask("casa.image > -1", name="field", asdefault=True)
    good = cube.getchunk(getmask=True)
    good[:3] = good[:, -1] = False
    cube.putregion(pixelmask=good)
    axes = cube.coordsys()
    axes.setprojection("SIN", [0, -1.5])
    axes.settelescope("VLA")
    axes.setepoch({"type": "epoch", "refer": "UTC", "m0": {"value": 58000.0, "unit": "d"}})
    axes.setconversiontype(spectral="LSRK")
    cube.setcoordsys(axes.torecord())
    cube.tofits("casa.fits", history=False)
    cube.close()
    shutil.rmtree("casa.image/logtable")

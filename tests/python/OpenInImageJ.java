import ij.ImagePlus;
import ij.io.Opener;
import ij.measure.Calibration;

/** Prints what ImageJ makes of each file: its slices, its voxel, the units, and the last slice's value at (20, 30). */
class OpenInImageJ {
    public static void main(String[] paths) {
        for (String path : paths) {
            ImagePlus image = new Opener().openImage(path);
            Calibration scale = image.getCalibration();
            image.setSlice(image.getStackSize());
            double value = scale.getCValue(image.getProcessor().getf(20, 30));
            System.out.println(image.getNSlices() + " " + scale.pixelDepth + " " + scale.pixelHeight + " " + scale.pixelWidth
                + " " + value + " " + scale.getUnit().replace("\u00b5", "u") + " " + scale.getValueUnit());
        }
    }
}

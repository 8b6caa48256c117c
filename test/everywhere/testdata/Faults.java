// HotSpot makes exceptions of faults, and stops threads for its collector with them.
public class Faults {
    static int length(int[] array, int divisor) {
        try {
            return array.length / divisor;
        } catch (NullPointerException | ArithmeticException e) {
            return -1;
        }
    }

    static int again(int n) { return again(n + 1) + 1; }

    public static void main(String[] args) {
        System.out.println(java.util.stream.IntStream.range(0, 2_000_000).parallel()
            .mapToLong(i -> length(i % 1000 == 0 ? null : new int[i % 64], i % 777)).sum());
        System.gc();
        try {
            again(0);
        } catch (StackOverflowError e) {
            System.out.println("overflow");
        }
    }
}

import java.util.TreeMap;
import java.util.stream.Collectors;
import java.util.stream.IntStream;

/** Lambdas, maps, strings and garbage. */
public class Streams {
    public static void main(String[] arguments) {
        for (int round = 0; round < 60; round++) {
            IntStream.range(0, 200_000)
                    .mapToObj(i -> Integer.toHexString(i * 7919 % 50_021))
                    .collect(Collectors.groupingBy(text -> text, TreeMap::new, Collectors.counting()));
        }
    }
}

(ns+ worksheet.chain (:like anglican-user.worksheet))
(require '[clojure.core.matrix :as m] '[incanter.charts :as charts])

(defn normalise [weights] (map #(/ % (reduce + weights)) weights))
(defn show [rows] (charts/heat-map (m/to-nested-vectors rows)))

(def transitions (m/transpose [[0.9 0.2] [0.1 0.8]]))

(defdist noisy-copy "The state, seen wrongly one time in five." [state] [keep (flip 0.8)]
  (sample [this] (if (sample* keep) state (- 1 state)))
  (observe [this seen] (observe* keep (= seen state))))

(with-primitive-procedures [normalise noisy-copy m/get-row]
  (defquery chain [observations {:keys [start]}]
    (reduce (fn [state seen]
              (let [next-state (sample (discrete (get-row transitions state)))]
                (observe (noisy-copy next-state) seen)
                next-state))
            (sample (discrete (normalise start)))
            observations)))

(defn run-with [observations]
  (take 10 (doquery :pgibbs chain [observations {:start [1 0]}] :number-of-particles 10)))

(time (def draws (doall (take 100000000 (doquery :smc chain [[1 1] {:start [1 1]}] :number-of-particles 100)))))

(doseq [start [[1 0] [0 1]]]
  (show (take 5 (doquery :smc chain [[0] {:start start}]))))

(comment (doquery :smc chain [[0 0 0] {:start [1 0]}]))
